# Every pod here but the proxy, so that a forgotten label opens nothing. There is no rule for DNS:
# a query can carry data out, and the proxy looks names up.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: NotIn, values: [proxy]}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app: proxy}
      ports:
        - {protocol: TCP, port: 8080}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: proxy
spec:
  podSelector:
    matchLabels: {app: proxy}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - {protocol: TCP, port: 8080}
