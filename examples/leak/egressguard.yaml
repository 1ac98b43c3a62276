version: 1

file_policy:
  deny: ["private/**"]

network_policy:
  allowed_domains: ["support.example.com"]
