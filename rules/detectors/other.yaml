# Keys and tokens that belong to no one vendor.
credentials:
  # A block that is cut short still gives away its key, so the last line is optional.
  - type: PRIVATE_KEY
    pattern: >-
      (?x) -{4,5}[ ]?BEGIN[A-Z0-9 ]{0,24}[ ]PRIVATE[ ]KEY(?:[ ]BLOCK)?[ ]?-{4,5}
      (?:[\s"'+,]{1,80}[A-Z][\w-]{3,12}:[ ][^\r\n"']{1,100}){0,4}
      (?:[\s"'+,;.\\#>*]{0,80}(?:\d{1,6}(?:[\t:|-]|→)[ ]*)?[A-Za-z0-9+/=]{20,}+)++
      (?:(?:[\s"'+,;.\\#>*]{0,80}(?:\d{1,6}(?:[\t:|-]|→)[ ]*)?[A-Za-z0-9+/=]{1,19}+){0,2}
      [\s"'+,;.\\#>*]{0,80}(?:\d{1,6}(?:[\t:|-]|→)[ ]*)?-{4,5}[ ]?END[A-Z0-9 ]{1,44}-{4,5})?
    trigger: 'PRIVATE KEY(?: BLOCK)? ?----'
    longest: 24576
    check: private_key
  - type: PUTTY_PRIVATE_KEY
    pattern: 'Private-Lines: \d{1,3}\s{1,4}(?P<secret>[A-Za-z0-9+/=]{40,64}(?:\r?\n[A-Za-z0-9+/=]{4,64}(?=\r?\n))*)'
    trigger: 'Private-Lines: \d'
    longest: 8192
  - type: AGE_SECRET_KEY
    pattern: 'AGE-SECRET-KEY-1[02-9AC-HJ-NP-Z]{58}'
    check: bech32
  - type: WIREGUARD_PRIVATE_KEY
    named: 'privatekey|presharedkey'
    pattern: '[A-Za-z0-9+/]{43}='
  - type: NATS_SEED
    pattern: 'S[UAO]A[A-Z2-7]{55}'
    check: crc16_base32
  - type: BITCOIN_EXTENDED_KEY
    pattern: '[xyz]prv[1-9A-HJ-NP-Za-km-z]{107}'
    check: base58check
  - type: ETHEREUM_PRIVATE_KEY
    named: '(?:\beth|wallet|deployer|signer).{0,16}key'
    pattern: '(?:0x)?[0-9a-f]{64}'
  - type: DJANGO_SECRET_KEY
    named: 'secret.?key'
    pattern: '(?:django-insecure-)?[a-z0-9!@#$%^&*(_=+)-]{24}[a-z0-9!@#$%^&*(_=+)-]{26}'
  - type: LARAVEL_APP_KEY
    named: 'app.?key'
    pattern: 'base64:[A-Za-z0-9+/]{43}='
  # Any service may issue one, so it may go to any allowed host in the places where logins travel.
  - type: JWT
    pattern: 'eyJ[\w-]{10,2000}\.eyJ[\w-]{8,12000}\.[\w-]{20,1400}'
    longest: 16384
    check: jwt
    hosts: ["*"]
    places:
      - header:authorization
      - header:cookie
      - header:apikey
      - header:x-api-key
      - header:x-auth-token
      - header:x-access-token
      - header:job-token
      - header:cf-access-jwt-assertion
      - query:jwt
      - query:token
      - query:access_token
      - query:id_token_hint
