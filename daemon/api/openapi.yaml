openapi: 3.1.0
info:
  title: leakloop
  version: "1"
  description: Runs side-channel campaigns on one bench, one at a time. No answer holds a key, unless a download of traces asks for it.
servers:
  - url: http://127.0.0.1:17825
security:
  - token: []
paths:
  /:
    get:
      operationId: getPage
      summary: The live page. Without the token the status is 401, and the page, which holds no data, asks for it.
      responses:
        "200": {description: The page, content: {text/html: {}}}
        "401": {description: The page, content: {text/html: {}}}
  /metrics:
    get:
      operationId: getMetrics
      summary: Prometheus metrics
      security: []
      responses:
        "200": {description: A scrape, content: {text/plain: {}}}
  /healthz:
    get:
      operationId: getHealth
      summary: Whether the daemon answers
      security: []
      responses:
        "200": {description: It does, content: {text/plain: {}}}
  /api/v1/openapi.yaml:
    get:
      operationId: getDescription
      summary: This file
      responses:
        "200": {description: The description, content: {application/yaml: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/bench:
    get:
      operationId: getBench
      summary: The bench's health and live figures
      responses:
        "200":
          description: A snapshot
          content: {application/json: {schema: {$ref: "#/components/schemas/Bench"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/bench/events:
    get:
      operationId: watchBench
      summary: Server-sent events, each a Bench, one at once and then on change. Past 64 streams the oldest is closed.
      responses:
        "200": {description: A stream, content: {text/event-stream: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/bench/curves:
    get:
      operationId: getLiveCurves
      summary: The curves so far of the image on the board
      parameters: [{$ref: "#/components/parameters/points"}]
      responses:
        "200": {$ref: "#/components/responses/Curves"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/bench/code:
    get:
      operationId: getLiveCode
      summary: The listing of the image on the board
      responses:
        "200": {$ref: "#/components/responses/Code"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns:
    get:
      operationId: listCampaigns
      summary: Every campaign, oldest first
      responses:
        "200":
          description: The queue and what has left it
          content: {application/json: {schema: {$ref: "#/components/schemas/List"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: startCampaign
      summary: Queue a campaign
      description: >
        Settings have the one section `campaign`, are laid over the daemon's own, name no path and take at most 1 MiB.
        An upload is one of source, archive and image, and takes at most 32 MiB and 2,000 files once unpacked.
      parameters:
        - name: Idempotency-Key
          in: header
          description: The same request under the same key returns the first campaign, across restarts. Another request under it gets 409.
          schema: {type: string, maxLength: 255}
      requestBody: &campaign
        content:
          application/yaml:
            example: {campaign: {name: nightly, traces: 5000}}
          application/json:
            example: {campaign: {name: nightly, traces: 5000}}
          multipart/form-data:
            schema:
              type: object
              properties:
                settings: {type: string, description: YAML}
                set: {type: array, items: {type: string}, description: "KEY=VALUE, applied after settings"}
                source:
                  type: array
                  items: {type: string, contentMediaType: application/octet-stream}
                  description: The files of a folder of sources; each file name is its path in the folder
                archive: {type: string, contentMediaType: application/gzip, description: A folder of sources as .tar.gz}
                image: {type: string, contentMediaType: application/octet-stream, description: "A .elf, .hex or .bin"}
      responses:
        "201": {$ref: "#/components/responses/Summary"}
        "200": {$ref: "#/components/responses/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/estimate:
    post:
      operationId: estimateCampaign
      summary: Check a request for a campaign and say the most that it will take; queues nothing
      requestBody: *campaign
      responses:
        "200":
          description: The estimate
          content: {application/json: {schema: {$ref: "#/components/schemas/Estimate"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getCampaign
      summary: All that a campaign has found
      responses:
        "200": {$ref: "#/components/responses/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/pause:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: pauseCampaign
      summary: Pause; answers once the campaign has left the bench
      responses:
        "200": {$ref: "#/components/responses/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/resume:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: resumeCampaign
      summary: Put a paused campaign back in its place in the queue
      responses:
        "200": {$ref: "#/components/responses/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/stop:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: stopCampaign
      summary: End for good, keeping what was measured; answers once the campaign has left the bench
      responses:
        "200": {$ref: "#/components/responses/Summary"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/events:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: watchCampaign
      summary: Server-sent events, each an Entry, one at once and then on change
      responses:
        "200": {description: A stream that ends with a final state, content: {text/event-stream: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/overview:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getOverview
      summary: The words and tables that the page and the report show; for display, so programs should read the summary
      responses:
        "200": {description: The overview, content: {application/json: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/files:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: listFiles
      summary: Whether there is a hardened library, and which traces were kept
      responses:
        "200":
          description: What can be fetched
          content: {application/json: {schema: {$ref: "#/components/schemas/Files"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/report:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getReport
      summary: The self-contained report, as far as the campaign has come
      responses:
        "200": {description: The report, content: {text/html: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/hardened:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getHardened
      summary: The chosen build, ready to link into a product
      responses:
        "200": {description: The campaign's hardened folder, content: {application/zip: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/cycles/{cycle}/curves:
    parameters: [{$ref: "#/components/parameters/id"}, {$ref: "#/components/parameters/cycle"}]
    get:
      operationId: getCurves
      summary: A finished cycle's curves
      parameters: [{$ref: "#/components/parameters/points"}]
      responses:
        "200": {$ref: "#/components/responses/Curves"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/cycles/{cycle}/code:
    parameters: [{$ref: "#/components/parameters/id"}, {$ref: "#/components/parameters/cycle"}]
    get:
      operationId: getCode
      summary: A finished cycle's listing
      responses:
        "200": {$ref: "#/components/responses/Code"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/cycles/{cycle}/image:
    parameters: [{$ref: "#/components/parameters/id"}, {$ref: "#/components/parameters/cycle"}]
    get:
      operationId: getImage
      summary: The image that a cycle measured, an ELF file unless it was uploaded as something else
      responses:
        "200": {description: The image, content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/campaigns/{id}/cycles/{cycle}/traces:
    parameters: [{$ref: "#/components/parameters/id"}, {$ref: "#/components/parameters/cycle"}]
    get:
      operationId: getTraces
      summary: A cycle's traces with their texts, streamed as an .npz. Damage found on the way breaks the connection.
      parameters:
        - {name: set, in: query, schema: {type: string, enum: [attack, profiling, tvla], default: attack}}
        - {name: key, in: query, description: Include each trace's key, schema: {type: boolean, default: false}}
      responses:
        "200": {description: The traces, content: {application/zip: {}}}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The text of the file `token` in the state folder}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    cycle: {name: cycle, in: path, required: true, schema: {type: integer, minimum: 0}}
    points:
      name: points
      in: query
      description: Thin each curve to at most this many values, keeping its peaks. Every sample by default.
      schema: {type: integer, minimum: 2}
  responses:
    Error:
      description: >
        400 bad input, 401 no token or a wrong one, 403 another origin or host, 404 not there, 409 not possible in this state,
        413 too large, 429 too many, 500 the daemon's own failure, 507 no room on the disk
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Summary:
      description: The campaign's summary.json
      content: {application/json: {schema: {$ref: "#/components/schemas/Summary"}}}
    Curves:
      description: One value for each sample of the window
      content: {application/json: {schema: {$ref: "#/components/schemas/Curves"}}}
    Code:
      description: Empty for an image that leakloop cannot run
      content: {application/json: {schema: {$ref: "#/components/schemas/Code"}}}
  schemas:
    Error:
      type: object
      properties:
        error: {type: string}
    State: {type: string, enum: [queued, running, paused, done, stopped, failed]}
    Outcome: {type: string, enum: [broken, withstood, inconclusive]}
    Need:
      type: [object, "null"]
      description: What the best attacker needs; null where nothing could be attacked
      properties:
        attacker: {type: string}
        traces: {type: [integer, "null"], description: Null if every attack failed and nothing could be estimated}
        estimated: {type: boolean, description: "traces comes from perceived information, not from an attack"}
        traces_low: {type: integer, description: The fewest that the evidence allows}
        attacked: {type: integer}
        information: {type: object, description: "Perceived information: bits, low, high and learning"}
    Files:
      type: object
      properties:
        hardened: {type: boolean}
        traces: {type: array, items: {type: array, items: {type: string}}, description: The sets kept of each finished cycle}
    Estimate:
      type: object
      properties:
        traces: {type: integer}
        bench_seconds: {type: number, description: Flashing and capture on real instruments; the attackers' time comes on top}
        disk_bytes: {type: integer}
        free_bytes: {type: integer}
        memory_bytes: {type: integer}
        available_memory_bytes: {type: integer}
        erases: {type: integer}
        erases_left: {type: [integer, "null"], description: Null until a campaign has seen a real chip}
    List:
      type: object
      properties:
        campaigns: {type: array, items: {$ref: "#/components/schemas/Entry"}}
    Entry:
      type: object
      properties:
        id: {type: string}
        name: {type: string}
        state: {$ref: "#/components/schemas/State"}
        cause: {type: string}
        created: {type: string, format: date-time}
        cycles_done: {type: integer}
        cycles_planned: {type: integer}
        outcome: {$ref: "#/components/schemas/Outcome"}
        missed: {type: boolean, description: A requirement was not met}
        progress: {$ref: "#/components/schemas/Progress"}
    Work:
      type: object
      properties:
        phase: {type: string, enum: [idle, build, check, flash, capture, locate, attack]}
        activity: {type: string}
        done: {type: integer}
        total: {type: integer}
        share: {type: number, description: How much of the activity is done}
        seconds_left: {type: integer, description: Of the activity; absent until its pace is known}
    Progress:
      description: The work is the bench's or, while the bench waits for it, the analysis's
      allOf:
        - $ref: "#/components/schemas/Work"
        - type: object
          properties:
            cycle: {type: integer}
            confirming: {type: boolean, description: The cycle is the chosen build and is being measured again for the verdict}
            analysis: {$ref: "#/components/schemas/Work"}
            bench_time: {$ref: "#/components/schemas/BenchTime"}
    BenchTime:
      type: object
      description: Wall time on the bench, and the part of it in which nothing was flashed or captured
      properties:
        seconds: {type: number}
        idle_seconds: {type: number}
        idle_share: {type: number}
    Bench:
      type: object
      properties:
        version: {type: string}
        kind: {type: string}
        settings_sha256: {type: string, description: Stands for the bench's settings}
        defaults: {type: object, description: What a request gets for the main settings that it leaves out}
        disk_free_bytes: {type: integer}
        revision: {type: string, description: Changes whenever a campaign is added or changes state}
        running: {oneOf: [{$ref: "#/components/schemas/Entry"}, {type: "null"}]}
        live: {type: object, description: "Instruments, counters, and the statistics so far of the image on the board"}
    Summary:
      type: object
      properties:
        format: {type: integer}
        id: {type: string}
        name: {type: string}
        state: {$ref: "#/components/schemas/State"}
        cause: {type: string}
        started: {type: string, format: date-time}
        bench_time: {$ref: "#/components/schemas/BenchTime"}
        finished: {type: string, format: date-time}
        bench: {type: string, description: The kind of bench that measured every figure}
        setup: {type: object}
        cycles_planned: {type: integer}
        cycles: {type: array, items: {$ref: "#/components/schemas/Cycle"}}
        verdict: {oneOf: [{$ref: "#/components/schemas/Verdict"}, {type: "null"}]}
        requirements: {type: array, items: {type: object}}
        warnings: {type: array, items: {type: string}}
    Cycle:
      type: object
      properties:
        index: {type: integer}
        firmware_sha256: {type: string}
        traces: {type: integer}
        cpu_cycles: {type: integer}
        shares: {type: integer, description: 0 unless leakloop masked the build}
        best: {$ref: "#/components/schemas/Need"}
        sites: {type: [array, "null"], items: {type: object}, description: Where this image has noise}
        traces_to_disclosure:
          type: object
          description: For the median byte, by attacker; null means more than were attacked
          additionalProperties: {type: [integer, "null"]}
    Verdict:
      type: object
      properties:
        outcome: {$ref: "#/components/schemas/Outcome"}
        target_traces: {type: integer}
        best: {$ref: "#/components/schemas/Need"}
        baseline_best: {$ref: "#/components/schemas/Need"}
        next_step: {type: string}
        caveats: {type: [array, "null"], items: {type: string}}
        cycle: {type: integer}
        attacker: {type: [string, "null"]}
        gain: {type: [number, "null"], description: Null where it could not be measured}
        gain_low: {type: number}
        gain_high: {type: [number, "null"]}
        gain_is_lower_bound: {type: boolean}
        overhead: {type: number}
        statement: {type: array, items: {type: string}}
    Curve:
      type: object
      properties:
        x: {type: array, items: {type: integer}, description: The sample of each value; absent where none was left out}
        "y": {type: array, items: {type: [number, "null"]}, description: To four significant digits}
    Curves:
      type: object
      properties:
        samples: {type: integer}
        traces: {type: array, items: {$ref: "#/components/schemas/Curve"}}
        snr: {$ref: "#/components/schemas/Curve"}
        t: {$ref: "#/components/schemas/Curve"}
        t2: {$ref: "#/components/schemas/Curve"}
        mask: {$ref: "#/components/schemas/Curve"}
    Code:
      type: object
      properties:
        listing: {type: array, items: {type: object}}
        starts: {type: array, items: {type: integer}}
        runs: {type: array, items: {type: integer}, description: "From sample starts[i] on, listing[runs[i]] is running; -1 is outside the cipher"}
        sources: {type: array, items: {type: object}}
