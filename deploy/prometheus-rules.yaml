# Alerts for a gateway. List this file under `rule_files` in Prometheus's config.
groups:
  - name: fairlead-harm
    rules:
      - alert: FairleadEditRefused
        expr: sum by (route) (increase(fairlead_harm_total{cause="edit_refused"}[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: The provider on {{ $labels.route }} refuses requests as Fairlead edited them.
          description: They went through unedited, with the note edit_refused. Switch the rule off, or set the mode to report.

      - alert: FairleadBudgetTooSmall
        expr: sum by (route) (increase(fairlead_harm_total{cause="budget_too_small"}[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: Requests on {{ $labels.route }} cannot be shrunk to their budget.
          description: The system prompt, tools and newest prompt are over it by themselves. Raise budget_tokens.

      - alert: FairleadBudgetWouldBeTooSmall
        expr: sum by (route) (increase(fairlead_harm_total{cause="would_not_fit"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Enforcing would refuse requests on {{ $labels.route }}, which cannot be shrunk to their budget.
          description: Raise budget_tokens before you leave report mode.

      - alert: FairleadCredentialRefused
        expr: |
          sum by (route) (increase(fairlead_harm_total{cause="credential_refused"}[10m]))
            > 0.25 * sum by (route) (increase(fairlead_results_total[10m]))
        labels:
          severity: critical
        annotations:
          summary: The provider refuses the credential that {{ $labels.route }} holds.
          description: Replace the key, or see to the account's balance.

      - alert: FairleadInternalErrors
        expr: sum by (route) (increase(fairlead_harm_total{cause="internal_error"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Fairlead itself fails requests on {{ $labels.route }}.
          description: Look for request_failed in the log.

      - alert: FairleadEditedRequestsFail
        expr: |
          sum by (route) (increase(fairlead_results_total{mode!="report", changed!="no", result="error"}[10m]))
            > 0.5 * sum by (route) (increase(fairlead_results_total{mode!="report", changed!="no"}[10m])) + 1
          unless
          sum by (route) (increase(fairlead_results_total{changed="no", result="error"}[10m]))
            > 0.5 * sum by (route) (increase(fairlead_results_total{changed="no"}[10m]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Most requests that Fairlead edits on {{ $labels.route }} fail, while the others do not.
          description: See their refusals with `fairlead audit list --only failed`.

      - alert: FairleadMostRequestsFail
        expr: |
          sum by (route) (increase(fairlead_results_total{result="error"}[10m]))
            > 0.5 * sum by (route) (increase(fairlead_results_total[10m])) + 5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Most requests on {{ $labels.route }} fail.
          description: Compare fairlead_results_total by team, mode and changed, to see whether our edits are the cause.

  - name: fairlead-dependencies
    rules:
      - alert: FairleadKeysStale
        expr: fairlead_keys_age_seconds > 60
        labels:
          severity: critical
        annotations:
          summary: Revocations and blocks do not reach {{ $labels.instance }}.
          description: It cannot read the keys table.

      - alert: FairleadRecordsWaiting
        expr: fairlead_audit_store_down == 1 or (deriv(fairlead_audit_backlog_bytes[10m]) > 0 and fairlead_audit_backlog_bytes > 1e7)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Records wait on the disk of {{ $labels.instance }}.
          description: The database is down or too slow. Past spool_max_bytes, records are lost.

      - alert: FairleadRecordsLost
        expr: increase(fairlead_audit_records_lost[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Records of {{ $labels.instance }} were never stored.
          description: Its log says why.

      - alert: FairleadSharedLimitsDown
        expr: fairlead_shared_limits_down == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Valkey does not answer {{ $labels.instance }}.
          description: Each worker keeps the limits by itself.

      - alert: FairleadIssuerDown
        expr: fairlead_issuer_down == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: An issuer does not answer {{ $labels.instance }}.
          description: Tokens with a new signing key are refused.
