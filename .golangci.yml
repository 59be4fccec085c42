version: "2"
formatters:
  enable: [gofmt]
linters:
  default: standard
  enable: [depguard, errorlint, gochecknoglobals, gochecknoinits, nilerr, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    # Imports run one way: daemon, drivers, firmware, capture. Analysis imports capture alone.
    # Tests may reach across, to check one layer against another.
    depguard:
      rules:
        drivers:
          files: ["${base-path}/drivers/**", "!$test"]
          deny:
            - pkg: github.com/leakloop/leakloop/daemon
            - pkg: github.com/leakloop/leakloop/analysis
        firmware:
          files: ["${base-path}/firmware/**", "!$test"]
          deny:
            - pkg: github.com/leakloop/leakloop/daemon
            - pkg: github.com/leakloop/leakloop/drivers
            - pkg: github.com/leakloop/leakloop/analysis
        capture:
          files: ["${base-path}/capture/**", "!$test"]
          deny:
            - pkg: github.com/leakloop/leakloop/daemon
            - pkg: github.com/leakloop/leakloop/drivers
            - pkg: github.com/leakloop/leakloop/firmware
            - pkg: github.com/leakloop/leakloop/analysis
        ring:
          files: ["${base-path}/capture/ring/**", "!$test"]
          deny:
            - pkg: github.com/leakloop/leakloop
        analysis:
          files: ["${base-path}/analysis/**", "!$test"]
          deny:
            - pkg: github.com/leakloop/leakloop/daemon
            - pkg: github.com/leakloop/leakloop/drivers
            - pkg: github.com/leakloop/leakloop/firmware
            - pkg: github.com/leakloop/leakloop/capture/
