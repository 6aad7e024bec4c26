# The Gateway ends TLS. Let it allow an hour's silence and bodies of 256 MB, and keep the query out of its
# access log, since Gemini's clients may put a key there.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: fairlead
spec:
  parentRefs:
    - name: gateway
      namespace: gateway
      sectionName: https
  hostnames: [fairlead.example.com]
  rules:
    # Listed one by one, which keeps /metrics inside the cluster.
    - matches:
        - path: { type: PathPrefix, value: /anthropic }
      # Only an authenticating proxy may say who is calling. Add any other header that your config names.
      filters: &anonymous
        - type: RequestHeaderModifier
          requestHeaderModifier:
            remove:
              - X-Forwarded-Email
              - X-Forwarded-User
              - X-Forwarded-Groups
              - X-Forwarded-Preferred-Username
              - X-Auth-Request-Email
              - X-Auth-Request-User
              - X-Auth-Request-Groups
              - X-Auth-Request-Preferred-Username
              - X-Fairlead-Proxy-Secret
      # These cover a whole reply, and zero lifts them. Envoy's default would cut every stream at 15 seconds.
      # Fairlead itself gives up on a provider that is silent.
      timeouts:
        request: 0s
        backendRequest: 0s
      backendRefs:
        - name: fairlead
          port: 8787
    - matches:
        - path: { type: PathPrefix, value: /_fairlead }
      filters: *anonymous
      timeouts:
        request: 60s
      backendRefs:
        - name: fairlead
          port: 8787
