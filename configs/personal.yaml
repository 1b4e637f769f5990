# yaml-language-server: $schema=../schemas/config.schema.json
# One person's changes to the lab's file. `clenv config personal.yaml` shows the result.
extends: [site.yaml]

programs:
  filters:
    defines:
      RADIUS: ${SMOOTH_RADIUS:-3}
      GAIN: !reset  # back to the header's default

profiles:
  debug:  # applied after the site's profile of this name
    programs:
      filters: {defines: {RADIUS: 0}}
