# All replicas have the same credentials. The proxy gives each pod's address a session of its own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 2
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # No resolver: a node's own DNS cache can lie outside the NetworkPolicy's reach.
      dnsPolicy: None
      dnsConfig:
        nameservers: [127.0.0.1]
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: agent
          command: [sleep, infinity]   # your agent goes here
          env:
            - {name: HOME, value: /home/agent}
          envFrom:
            - secretRef: {name: agent-env}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/agent}
            - {name: ca, mountPath: /etc/egressguard, readOnly: true}
            # For clients that read no CA variable.
            - {name: ca, mountPath: /etc/ssl/certs/ca-certificates.crt, subPath: ca-bundle.pem, readOnly: true}
      volumes:
        - name: home
          emptyDir: {}
        - name: ca
          configMap: {name: agent-ca}
