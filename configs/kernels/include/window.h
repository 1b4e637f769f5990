#ifndef WINDOW_H
#define WINDOW_H

#ifndef RADIUS
#error "set RADIUS under defines"
#endif

#ifndef GAIN
#define GAIN 1.0f
#endif

#define WIDTH (2 * (RADIUS) + 1)

#endif
