apiVersion: v1
kind: Namespace
metadata:
  name: egressguard
  labels:
    # Refuses pods on the node's network, to which no NetworkPolicy applies.
    pod-security.kubernetes.io/enforce: restricted
