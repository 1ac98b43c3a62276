credentials:
  - type: ANTHROPIC_API_KEY
    pattern: 'sk-ant-(?:api|admin)\d\d-[\w-]{32,200}'
    hosts: [api.anthropic.com, "@model_hosts"]
    places: ["header:x-api-key", "header:authorization"]
  - type: OPENAI_API_KEY
    pattern: 'sk-(?:proj|svcacct|admin|None)-[\w-]{40,250}'
    hosts: [api.openai.com, "@model_hosts"]
  - type: GITHUB_TOKEN
    pattern: 'gh[pousr]_[A-Za-z0-9]{36}'
    check: crc32_base62
    hosts: [github.com, "*.github.com"]
  - type: AWS_ACCESS_KEY
    pattern: '(?:AKIA|ASIA)[A-Z0-9]{16}'
    hosts: ["*.amazonaws.com"]
  - type: JWT
    pattern: 'eyJ[\w-]{10,}\.eyJ[\w-]{8,}\.[\w-]{20,}'
    longest: 8192
    check: jwt
    hosts: ["*"]
  - type: PRIVATE_KEY
    pattern: '-----BEGIN [A-Z ]*PRIVATE KEY-----[\sA-Za-z0-9+/=]{60,}-----END [A-Z ]*PRIVATE KEY-----'
    trigger: 'PRIVATE KEY-----'
    longest: 16384
    check: private_key
