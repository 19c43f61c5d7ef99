groups:
  - name: commscope
    rules:
      - alert: TrainingHangs
        expr: commscope_state{state=~"hung|silent"} == 1
        annotations:
          summary: "{{ $labels.run }} is {{ $labels.state }}. Run: commscope explain {{ $labels.run }}"
      - alert: TrainingIncident
        # It lasts, or ended within ten minutes, and has cost ten seconds.
        expr: time() - commscope_last_incident_timestamp_seconds < 600 and commscope_last_incident_lost_seconds > 10
        annotations:
          summary: "{{ $labels.run }} has a {{ $labels.kind }}. Run: commscope status {{ $labels.run }}"
      - alert: TrainingUnwatched
        expr: time() - commscope_refresh_timestamp_seconds > 300
        annotations:
          summary: "commscope status has stopped writing the metrics of {{ $labels.run }}."
