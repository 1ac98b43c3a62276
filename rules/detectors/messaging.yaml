# Chat, mail and office services. For a webhook the finding is the secret part of its URL.
credentials:
  - type: SLACK_BOT_TOKEN
    pattern: 'xoxb-\d{8,14}-(?:\d{8,14}-)?[A-Za-z0-9]{16,34}'
    hosts: &slack [slack.com, "*.slack.com"]
    places: &slack_places ["header:authorization", body]
  - type: SLACK_USER_TOKEN
    pattern: 'xox[pcas]-\d{8,14}-\d{8,14}-(?:\d{8,14}-)?[A-Za-z0-9]{24,64}'
    hosts: *slack
    places: *slack_places
  - type: SLACK_APP_TOKEN
    pattern: 'xapp-\d-[A-Z0-9]{9,12}-\d{10,14}-[0-9a-f]{64}'
    hosts: *slack
  - type: SLACK_REFRESH_TOKEN
    pattern: 'xoxe(?:\.xox[bp])?-\d-[A-Za-z0-9]{140,180}'
    hosts: *slack
    places: *slack_places
  - type: SLACK_WEBHOOK
    pattern: '(?:hooks\.slack\.com)?/services/T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/(?P<secret>[A-Za-z0-9]{24})'
    hosts: [hooks.slack.com]
    places: [path]
  - type: DISCORD_BOT_TOKEN
    pattern: '[MNO][DTjz][A-Za-z0-9]{22,24}\.[\w-]{6}\.[\w-]{27,38}'
    trigger: '[AEIMQUYcgkw0-5]\.[GXY][\w-]{5}\.[\w-]{20}'
    check: discord
    hosts: &discord [discord.com, "*.discord.com", discordapp.com, "*.discord.gg"]
    places: ["header:authorization", message]
  - type: DISCORD_WEBHOOK
    pattern: '(?:discord(?:app)?\.com)?/api/(?:v\d\d/)?webhooks/\d{17,20}/(?P<secret>[\w-]{60,68})'
    hosts: *discord
    places: [path]
  - type: TELEGRAM_BOT_TOKEN
    pattern: '(?:bot)?(?P<secret>\d{8,10}:AA[\w-]{33})'
    trigger: '\d:AA[\w-]{8}'
    hosts: [api.telegram.org]
    places: [path]
  - type: TEAMS_WEBHOOK
    pattern: 'IncomingWebhook/(?P<secret>[0-9a-f]{32})'
    hosts: ["*.webhook.office.com", outlook.office.com]
    places: [path]
  - type: FEISHU_WEBHOOK
    pattern: 'open-apis/bot/v2/hook/(?P<secret>[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12})'
    trigger: 'open-apis/bot/v2/hook/\w'
    hosts: &feishu [open.feishu.cn, open.larksuite.com]
    places: [path]
  - type: FEISHU_APP_SECRET
    named: 'feishu|\blark'
    pattern: '[A-Za-z0-9]{32}'
    hosts: *feishu
    places: [body]
  - type: DINGTALK_WEBHOOK
    pattern: 'robot/send\?access_token=(?P<secret>[0-9a-f]{64})'
    hosts: [oapi.dingtalk.com]
    places: ["query:access_token"]
  - type: DINGTALK_SECRET
    named: 'ding.?(?:talk|ding)'
    pattern: 'SEC[0-9a-f]{64}|[\w-]{64}'
    hosts: ["*.dingtalk.com"]
    places: ["query:appsecret", body]
  - type: WECOM_WEBHOOK
    pattern: 'cgi-bin/webhook/send\?key=(?P<secret>[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12})'
    hosts: [qyapi.weixin.qq.com]
    places: ["query:key"]
  - type: WECOM_SECRET
    named: 'wecom|corp.?secret'
    pattern: '[\w-]{43}'
    hosts: [qyapi.weixin.qq.com]
    places: ["query:corpsecret"]
  - type: WECHAT_APP_SECRET
    named: 'wechat|weixin|\bwx'
    pattern: '[0-9a-f]{32}'
    hosts: [api.weixin.qq.com]
    places: ["query:secret", body]
  - type: TWILIO_API_KEY
    pattern: 'SK[0-9a-f]{32}'
    hosts: ["*.twilio.com"]
  - type: TWILIO_AUTH_TOKEN
    named: twilio
    pattern: '[0-9a-f]{32}'
    hosts: ["*.twilio.com"]
  - type: SENDGRID_API_KEY
    pattern: 'SG\.[\w-]{22}\.[\w-]{43}'
    hosts: ["*.sendgrid.com"]
  - type: MAILGUN_API_KEY
    named: mailgun
    pattern: 'key-[0-9a-f]{32}|[0-9a-f]{32}-[0-9a-f]{8}-[0-9a-f]{8}'
    hosts: ["*.mailgun.net"]
  - type: MAILCHIMP_API_KEY
    pattern: '[0-9a-f]{32}-us\d{1,2}'
    trigger: '[0-9a-f]-us\d'
    hosts: ["*.api.mailchimp.com"]
  - type: BREVO_API_KEY
    pattern: 'x(?:key|smtp)sib-[0-9a-f]{64}-[A-Za-z0-9]{16}'
    hosts: [api.brevo.com, api.sendinblue.com]
    places: ["header:api-key"]
  - type: RESEND_API_KEY
    pattern: 're_[A-Za-z0-9]{8}_[A-Za-z0-9]{24}'
    trigger: 're_[A-Za-z0-9]{8}_[A-Za-z0-9]{12}'
    hosts: [api.resend.com]
  - type: POSTMARK_TOKEN
    named: postmark
    pattern: '[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}'
    hosts: [api.postmarkapp.com]
    places: ["header:x-postmark-server-token", "header:x-postmark-account-token"]
  - type: NOTION_TOKEN
    pattern: '(?:ntn_|secret_)[A-Za-z0-9]{43,46}'
    trigger: '(?:ntn_|secret_)[A-Za-z0-9]{16}'
    hosts: ["*.notion.com"]
  - type: LINEAR_API_KEY
    pattern: 'lin_(?:api|oauth)_[A-Za-z0-9]{40,64}'
    hosts: ["*.linear.app"]
  - type: AIRTABLE_TOKEN
    pattern: 'pat[A-Za-z0-9]{14}\.[0-9a-f]{64}'
    trigger: 'pat[A-Za-z0-9]{14}\.[0-9a-f]{4}'
    hosts: [api.airtable.com]
  - type: ASANA_TOKEN
    named: asana
    pattern: '[12]/\d{16}(?:/\d{16})?:[0-9a-f]{32}'
    hosts: [app.asana.com]
  - type: FIGMA_TOKEN
    pattern: 'fig[du]_[\w-]{40}'
    hosts: ["*.figma.com"]
    places: ["header:x-figma-token", "header:authorization"]
  - type: HUBSPOT_TOKEN
    pattern: 'pat-(?:na|eu|ap)\d-[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}'
    hosts: [api.hubapi.com]
  - type: SALESFORCE_ACCESS_TOKEN
    pattern: '00D[A-Za-z0-9]{12}![\w.]{90,120}'
    trigger: '00D[A-Za-z0-9]{12}!'
    hosts: ["*.salesforce.com", "*.force.com"]
  - type: ZENDESK_API_TOKEN
    named: zendesk
    pattern: '[A-Za-z0-9]{40}'
    hosts: ["*.zendesk.com"]
  - type: DROPBOX_TOKEN
    pattern: 'sl\.(?:u\.)?[A-Z][\w-]{128,2000}'
    longest: 2048
    hosts: ["*.dropboxapi.com"]
  - type: CONTENTFUL_TOKEN
    pattern: 'CFPAT-[\w-]{43}'
    hosts: ["*.contentful.com"]
  - type: TYPEFORM_TOKEN
    pattern: 'tfp_[A-Za-z0-9]{40,44}_[A-Za-z0-9]{12,14}'
    hosts: [api.typeform.com]
  - type: MAPBOX_SECRET_TOKEN
    pattern: 'sk\.eyJ[\w-]{40,200}\.[\w-]{22}'
    check: base64_json
    hosts: [api.mapbox.com]
    places: ["query:access_token"]
  - type: FACEBOOK_ACCESS_TOKEN
    pattern: 'EAA[A-Za-z0-9]{100,300}'
    trigger: '\bEAA[A-Za-z0-9]{16}|\\[nt]EAA[A-Za-z0-9]{16}'
    hosts: [graph.facebook.com, graph.instagram.com]
    places: ["header:authorization", "query:access_token", body]
  - type: X_BEARER_TOKEN
    named: 'twitter|\bx[_ -]bearer'
    pattern: 'A{21}[A-Za-z0-9%]{80,100}'
    hosts: [api.x.com, api.twitter.com]
