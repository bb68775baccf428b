# Prometheus alert rules. They take one job to be one ensemble.
groups:
  - name: ringkeeper
    rules:
      - alert: RingkeeperDown
        expr: up == 0 and on (job) max by (job) (ready) >= 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
      - alert: RingkeeperCannotWrite
        expr: max by (job) (ready) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "No member of {{ $labels.job }} can commit a write; /health/ready says why"
      - alert: RingkeeperNotReady
        expr: ready == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot commit a write; /health/ready says why"
      - alert: RingkeeperVoterMissing
        expr: synced_followers - synced_non_voting_followers + 1 < quorum_size
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A voter of {{ $labels.job }} is missing; `ringkeeper status` names it"
      - alert: RingkeeperFrequentElections
        expr: increase(looking_count[10m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing its leader; its log says why"
      - alert: RingkeeperDigestMismatch
        expr: diverged == 1 or increase(digest_mismatches_count[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The tree of {{ $labels.instance }} differs from its leader's"
      - alert: RingkeeperDamage
        expr: repairing == 1 or damage_uncured == 1 or increase(scrub_damage_found[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has found a damaged file; check its device"
      - alert: RingkeeperDiskFull
        expr: disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses writes other than deletes; free some space"
      - alert: RingkeeperSlowDisk
        expr: fsynctime{quantile="0.99"} > 100
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "One log write in a hundred takes {{ $labels.instance }} over 100 ms"
      - alert: RingkeeperLowDisk
        expr: log_dir_free_bytes < 1073741824
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has under 1 GiB free for its log"
      - alert: RingkeeperSnapshotsFail
        expr: increase(snapshot_error_count[1h]) > 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} gives up snapshots; dataDir may be full"
      - alert: RingkeeperDescriptorsLow
        expr: open_file_descriptor_count / max_file_descriptor_count > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} will soon refuse connections; raise its limit on open files"
      - alert: RingkeeperCoreSaturated
        expr: rate(core_busy_ms[5m]) > 900
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} is over 90% busy"
