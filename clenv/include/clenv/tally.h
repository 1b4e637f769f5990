// Sums that are exact, so that the order of their terms cannot matter.
//
// A tally is one long integer in two's complement, with its lowest word first. Word 0 counts the
// terms that were +infinity and word 1 those that were -infinity, and a NaN counts as both. The
// other words are a fixed-point number, with room for 2^64 of the largest finite terms. A sum has
// only one such form, so equal tallies have equal bytes on every device.
// clenv/tallies/rounding.py reads the same layout on the host.
#ifndef CLENV_TALLY_H
#define CLENV_TALLY_H

#include <clenv.h>

typedef struct { uint64_t clenv_words[8]; } TallyFloat;
typedef struct { uint64_t clenv_words[36]; } TallyDouble;

// A format is the number of words, the tally's bit for the smallest subnormal number, and the bits
// of a term's exponent and fraction. That bit is chosen so that a term near 1 lies in one word.
#define CLENV_TALLY_FLOAT 8, 153, 8, 23
#define CLENV_TALLY_DOUBLE 36, 136, 11, 52

// Each `clenv_tally_carry` adds to one word, and returns the carry out of it.
CLENV_ALWAYS_INLINE bool clenv_tally_carry_private(uint64_t *_word, uint64_t _amount) {
    return (*_word += _amount) < _amount;
}

#define CLENV_TALLY_BY_HALVES(space) \
    CLENV_ALWAYS_INLINE bool clenv_tally_carry_halves(space uint64_t *_word, uint64_t _amount) { \
        space uint32_t *_halves = (space uint32_t *)_word; \
        const uint32_t _low = (uint32_t)_amount; \
        uint32_t _high = (uint32_t)(_amount >> 32); \
        if (_low && atomic_add(_halves, _low) + _low < _low && ++_high == 0) return true; \
        return _high && atomic_add(_halves + 1, _high) + _high < _high; \
    }
CLENV_TALLY_BY_HALVES(GLOBAL)

CLENV_ALWAYS_INLINE bool clenv_tally_carry_global(GLOBAL uint64_t *_word, uint64_t _amount) {
#ifdef CLENV_ATOMICS_64
    return atomic_add(_word, _amount) + _amount < _amount;
#else
    return clenv_tally_carry_halves(_word, _amount);
#endif
}

// Local memory is added in 32-bit halves on every device, as NVIDIA's 64-bit atomic there is slow.
#ifdef __CUDACC__
CLENV_ALWAYS_INLINE bool clenv_tally_carry(uint64_t *_word, uint64_t _amount) {
    if (__isLocal(_word)) return clenv_tally_carry_private(_word, _amount);
    const bool _global = __isGlobal(_word);
    size_t _at = _global ? __cvta_generic_to_global(_word) : __cvta_generic_to_shared(_word);
    asm("" : "+l"(_at));  // or NVRTC 13 warns of atomics on a private tally, which never gets here
    if (_global)
        return clenv_tally_carry_global((uint64_t *)__cvta_global_to_generic(_at), _amount);
    return clenv_tally_carry_halves((uint64_t *)__cvta_shared_to_generic(_at), _amount);
}
#else
CLENV_TALLY_BY_HALVES(__local)
CLENV_ALWAYS_INLINE bool clenv_tally_carry(__global uint64_t *_word, uint64_t _amount) {
    return clenv_tally_carry_global(_word, _amount);
}
CLENV_ALWAYS_INLINE bool clenv_tally_carry(__local uint64_t *_word, uint64_t _amount) {
    return clenv_tally_carry_halves(_word, _amount);
}
CLENV_ALWAYS_INLINE bool clenv_tally_carry(uint64_t *_word, uint64_t _amount) {
#ifdef CLENV_GENERIC_POINTERS
    // NVIDIA's (driver 580) to_global and to_local return void pointers, which need the casts.
    if (to_global(_word)) return clenv_tally_carry((__global uint64_t *)to_global(_word), _amount);
    if (to_local(_word)) return clenv_tally_carry((__local uint64_t *)to_local(_word), _amount);
#endif
    return clenv_tally_carry_private(_word, _amount);
}
#endif

// OpenCL needs a function for each address space that a tally may be in.
#ifdef __CUDACC__
#define CLENV_TALLY_IN_EACH_SPACE(functions) functions()
#else
#define CLENV_TALLY_IN_EACH_SPACE(functions) functions() functions(__global) functions(__local)
#endif

#define CLENV_TALLY_MERGE(space, T) \
    CLENV_ALWAYS_INLINE void tally_add(space T *_tally, T _other) { \
        const int _count = sizeof _other / 8; \
        for (int _k = 0; _k < _count; ++_k) { \
            const uint64_t _word = _other.clenv_words[_k]; \
            clenv_tally_add_at(_tally->clenv_words, _count, 64 * _k, _word, false); \
        } \
    }

// `clenv_tally_add_at` adds or subtracts `_size << _bit`. The work-item that causes a carry passes
// it on, so the tally is right once all have returned, however their atomics were interleaved.
#define CLENV_TALLY_ADD(space) \
    CLENV_ALWAYS_INLINE void clenv_tally_add_at( \
        space uint64_t *_words, int _count, uint32_t _bit, uint64_t _size, bool _negative) { \
        uint64_t _now = _size << _bit % 64, _next = _size >> 1 >> (63 - _bit % 64); \
        for (int _k = _bit / 64; (_now | _next) && _k < _count; ++_k) { \
            /* A subtraction borrows exactly when adding the complement does not carry. */ \
            const uint64_t _amount = _negative ? 0 - _now : _now; \
            if (_amount) _next += clenv_tally_carry(_words + _k, _amount) != _negative; \
            _now = _next; \
            _next = 0; \
        } \
    } \
    CLENV_ALWAYS_INLINE void clenv_tally_add_bits( \
        space uint64_t *_words, uint64_t _bits, int _count, int _lowest, int _exponent_bits, \
        int _fraction_bits) { \
        const uint64_t _one = UINT64_C(1) << _fraction_bits, _fraction = _bits & (_one - 1); \
        const int _most = (1 << _exponent_bits) - 1; \
        const int _exponent = (int)(_bits >> _fraction_bits) & _most; \
        const bool _negative = _bits >> (_exponent_bits + _fraction_bits) != 0; \
        if (_exponent == _most) { \
            if (_fraction || !_negative) clenv_tally_carry(_words, 1); \
            if (_fraction || _negative) clenv_tally_carry(_words + 1, 1); \
        } else { \
            const int _bit = _exponent ? _lowest + _exponent - 1 : _lowest; \
            const uint64_t _size = _exponent ? _fraction + _one : _fraction; \
            clenv_tally_add_at(_words, _count, _bit, _size, _negative); \
        } \
    } \
    CLENV_ALWAYS_INLINE void tally_add(space TallyFloat *_tally, float _x) { \
        clenv_tally_add_bits(_tally->clenv_words, clenv_as_uint(_x), CLENV_TALLY_FLOAT); \
    } \
    CLENV_TALLY_MERGE(space, TallyFloat) \
    CLENV_TALLY_MERGE(space, TallyDouble)
CLENV_TALLY_IN_EACH_SPACE(CLENV_TALLY_ADD)

// Returns the bits of the nearest float, with ties to even. It changes the words.
CLENV_INLINE uint64_t clenv_tally_round(
    uint64_t *_words, int _count, int _lowest, int _exponent_bits, int _fraction_bits) {
    const uint64_t _sign = UINT64_C(1) << (_exponent_bits + _fraction_bits);
    const uint64_t _one = UINT64_C(1) << _fraction_bits, _infinity = _sign - _one;
    if (_words[0] && _words[1]) return _infinity + _one / 2;
    if (_words[0] || _words[1]) return _words[0] ? _infinity : _sign + _infinity;

    const bool _negative = _words[_count - 1] >> 63 != 0;
    int _bottom = -1, _top = -1;  // the first and the last word that are not 0
    for (int _k = 2; _k < _count; ++_k) {
        if (_negative) _words[_k] = _bottom < 0 ? 0 - _words[_k] : ~_words[_k];
        if (_words[_k]) _top = _k;
        if (_bottom < 0) _bottom = _top;
    }
    if (_top < 0) return 0;

    // Take the result's bits and the one below them, which is worth half of its last place.
    const int _last = 64 * _top + 63 - (int)clenv_clz(_words[_top]) - _fraction_bits;
    const int _scale = _last > _lowest ? _last - _lowest : 0;
    const int _at = (_lowest + _scale - 1) / 64, _shift = (_lowest + _scale - 1) % 64;
    uint64_t _taken = _words[_at] >> _shift;
    if (_at < _top) _taken += _words[_at + 1] << 1 << (63 - _shift);
    const bool _rest = _bottom < _at || _words[_at] << 1 << (63 - _shift) != 0;
    const bool _up = (_taken & 1) && (_rest || (_taken & 2));

    // The leading 1, and any carry from rounding, add themselves to the exponent.
    const uint64_t _bits = _scale * _one + (_taken >> 1) + _up;
    return (_bits < _infinity ? _bits : _infinity) + (_negative ? _sign : 0);
}

CLENV_INLINE float clenv_tally_value(TallyFloat _tally) {
    return clenv_as_float((uint32_t)clenv_tally_round(_tally.clenv_words, CLENV_TALLY_FLOAT));
}
#define tally_value(tally) clenv_tally_value(*(tally))

#ifdef CLENV_DOUBLES
#define CLENV_TALLY_ADD_DOUBLE(space) \
    CLENV_ALWAYS_INLINE void tally_add(space TallyDouble *_tally, double _x) { \
        clenv_tally_add_bits(_tally->clenv_words, clenv_as_ulong(_x), CLENV_TALLY_DOUBLE); \
    }
CLENV_TALLY_IN_EACH_SPACE(CLENV_TALLY_ADD_DOUBLE)

CLENV_INLINE double clenv_tally_value(TallyDouble _tally) {
    return clenv_as_double(clenv_tally_round(_tally.clenv_words, CLENV_TALLY_DOUBLE));
}
#endif

#endif
