# Laid over compose.yaml for Podman, where only `podman network create --internal --disable-dns`
# makes a network that has no resolver and no address of the host. docs/deploy.md has the commands.
services:
  agent:
    sysctls:
      # Podman leaves a link-local address, by which the host could be reached.
      net.ipv6.conf.eth0.disable_ipv6: 1

networks:
  agents:
    name: egressguard-agents
    external: true
