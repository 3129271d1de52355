version: "2"

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilerr, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    # Imports point down only: cmd, internal, settings, healthcheck, pipe, junction,
    # projections, input and output, statemachine, the two engines, eventlog, internal/smallfile.
    depguard:
      rules:
        settings:
          files: ["${base-path}/settings/**", "!$test"]
          list-mode: lax
          deny: &module
            - {pkg: github.com/detecting-tension/detecting-tension/, desc: imports point down only}
          allow:
            - github.com/detecting-tension/detecting-tension/pipe
            - github.com/detecting-tension/detecting-tension/junction
            - github.com/detecting-tension/detecting-tension/input
            - github.com/detecting-tension/detecting-tension/output
            - github.com/detecting-tension/detecting-tension/statemachine
            - github.com/detecting-tension/detecting-tension/eventlog
            - github.com/detecting-tension/detecting-tension/internal/smallfile$
        healthcheck:
          files: ["${base-path}/healthcheck/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/detecting-tension/detecting-tension/eventlog$
        pipe:
          files: ["${base-path}/pipe/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/detecting-tension/detecting-tension/junction
            - github.com/detecting-tension/detecting-tension/projections
            - github.com/detecting-tension/detecting-tension/input
            - github.com/detecting-tension/detecting-tension/output
            - github.com/detecting-tension/detecting-tension/statemachine
            - github.com/detecting-tension/detecting-tension/eventlog$
        junction:
          files: ["${base-path}/junction/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/detecting-tension/detecting-tension/projections
            - github.com/detecting-tension/detecting-tension/input
            - github.com/detecting-tension/detecting-tension/eventlog$
        projections:
          files: ["${base-path}/projections/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/detecting-tension/detecting-tension/input
            - github.com/detecting-tension/detecting-tension/eventlog$
        input-output:
          files: ["${base-path}/input/**", "${base-path}/output/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/detecting-tension/detecting-tension/input
            - github.com/detecting-tension/detecting-tension/eventlog$
        statemachine:
          files: ["${base-path}/statemachine/**", "!$test"]
          list-mode: lax
          deny: *module
        eventlog:
          files: ["${base-path}/eventlog/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/detecting-tension/detecting-tension/eventlog$
            - github.com/detecting-tension/detecting-tension/eventlog/internal/wire$
            - github.com/detecting-tension/detecting-tension/internal/smallfile$
        client:
          files: ["!${base-path}/eventlog/esdb/**", "!${base-path}/cmd/benchmark/bare.go", "!$test"]
          deny:
            - {pkg: github.com/EventStore/EventStore-Client-Go/v4/esdb, desc: eventlog/esdb contains the client and its traps}
        stubs:
          files: ["!${base-path}/eventlog/esdb/**", "!${base-path}/cmd/benchmark/bare.go", "!${base-path}/eventlog/embedded/**", "!${base-path}/eventlog/internal/wire/**", "!$test"]
          deny:
            - {pkg: github.com/EventStore/EventStore-Client-Go/v4/protos, desc: only the two engines speak gRPC}

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
