# With another controller, set the same: no buffering, timeouts of an hour, and bodies of 256 MB.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: fairlead
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-buffer-size: 16k
    nginx.ingress.kubernetes.io/proxy-body-size: 256m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    # Its access log holds the query, where Gemini's clients may put a key.
    nginx.ingress.kubernetes.io/enable-access-log: "false"
spec:
  ingressClassName: nginx
  tls:
    - hosts: [fairlead.example.com]
      secretName: fairlead-tls
  rules:
    - host: fairlead.example.com
      http:
        # Listed one by one, which keeps /metrics inside the cluster.
        paths:
          - path: /anthropic
            pathType: Prefix
            backend:
              service: { name: fairlead, port: { name: http } }
          - path: /_fairlead
            pathType: Prefix
            backend:
              service: { name: fairlead, port: { name: http } }
