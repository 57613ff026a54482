version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint # errors cross several layers here, so == and type switches would miss wrapped ones
    - misspell
    - nolintlint
    - rowserrcheck # a catalog read that stops early must not look like a short catalog
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # A wire.Conn keeps its first write error, and returns it from the next Flush.
        - (*github.com/fenceproxy/fenceproxy/wire.Conn).Write
        - (*github.com/fenceproxy/fenceproxy/wire.Conn).WriteString
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # The check does not know the options of go-json-experiment.
      - path: internal/hrana/
        text: "SA5008: .* unknown `embed` tag option"

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
