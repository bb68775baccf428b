# Prometheus alert rules. They take one job to be one ensemble.
groups:
  - name: ringkeeper
    rules:
      # A server that is down has no metrics, so this remembers which jobs are ringkeeper's:
      # for as long as the job has targets, and for a day if they vanish.
      - record: job:ringkeeper:seen
        expr: group by (job) (last_over_time(ready[1d]) or last_over_time(job:ringkeeper:seen[1d]) and on (job) up)
      - alert: RingkeeperAbsent
        expr: absent(job:ringkeeper:seen)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No ringkeeper server is being scraped"
      - alert: RingkeeperDown
        expr: up == 0 and on (job) job:ringkeeper:seen
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
      - alert: RingkeeperCannotWrite
        expr: job:ringkeeper:seen unless on (job) ready == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "No member of {{ $labels.job }} can commit a write; all are down, or /health/ready says why"
      - alert: RingkeeperSplit
        expr: count by (job) (role{role=~"leader|standalone"}) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Several servers of {{ $labels.job }} take writes on their own; compare their server lines"
      - alert: RingkeeperStuck
        expr: changes(zxid_in_epoch[5m]) == 0 and on (job) max by (job) (changes(zxid_in_epoch[5m])) > 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} applies no txn while the others do, so its reads are stale"
      - alert: RingkeeperFollowerLags
        expr: follower_lag_txns > 10000
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Member {{ $labels.follower }} of {{ $labels.job }} is {{ $value }} txns behind; check its disk and link"
      - alert: RingkeeperMixedVersions
        expr: count by (job) (count by (job, version) (build_info and on (job, instance) ready)) > 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The members of {{ $labels.job }} run different versions; finish the upgrade"
      - alert: RingkeeperCertificateExpiresSoon
        expr: certificate_expiry_days < 14
        labels: { severity: warning }
        annotations:
          summary: "A certificate in the {{ $labels.store }} store of {{ $labels.instance }} expires within 14 days; renew it"
      - alert: RingkeeperCertificateExpires
        expr: certificate_expiry_days < 2
        labels: { severity: critical }
        annotations:
          summary: "A certificate in the {{ $labels.store }} store of {{ $labels.instance }} has under two days left; renew it"
      - alert: RingkeeperShortHistory
        expr: max by (job) (history_span_ms) < max by (job) (history_wanted_ms and uptime > history_wanted_ms) / 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No member of {{ $labels.job }} has half the history that is asked for; raise its limits, or free some space"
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
      - alert: RingkeeperMemoryFull
        expr: memory_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses writes that add data; delete znodes, or give it more memory"
      - alert: RingkeeperLowMemory
        expr: state_bytes / state_limit_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The tree of {{ $labels.instance }} has over 80% of its share of memory; delete znodes, or give it more"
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
      - alert: RingkeeperBackupsStopped
        expr: last_backup_age_ms > 2 * 86400000
        labels: { severity: warning }
        annotations:
          summary: "The last backup of {{ $labels.instance }} is over two days old"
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
