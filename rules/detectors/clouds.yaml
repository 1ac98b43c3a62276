# Clouds, hosting, databases and monitoring.
credentials:
  # A signed request shows the key's id and not its secret, and S3-like stores and CDNs all take them.
  - type: AWS_ACCESS_KEY
    pattern: '(?P<secret>(?:AKIA|ASIA)[A-Z0-9]{16})/20\d{6}/[a-z0-9-]{2,24}/[a-z0-9-]{2,32}/aws4_request'
    trigger: '/aws4_request'
    hosts: ["*"]
    places: ["header:authorization", "query:X-Amz-Credential"]
  - type: AWS_ACCESS_KEY
    pattern: '(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}'
    hosts: &aws ["*.amazonaws.com", "*.amazonaws.com.cn", "*.api.aws", "*.on.aws"]
    places: ["header:authorization", "query:AWSAccessKeyId"]
  # It signs requests and is never sent, so no host may receive it.
  - type: AWS_SECRET_ACCESS_KEY
    named: 'aws|secret.?access|s3.?secret'
    pattern: '[A-Za-z0-9+/]{40}'
  # The credentials file that the console offers: the id, then the secret, with no names on the line.
  - type: AWS_SECRET_ACCESS_KEY
    pattern: 'AKIA[A-Z0-9]{16}"?[,;:|\t ]{1,3}"?(?P<secret>[A-Za-z0-9+/]{40})'
    trigger: 'AKIA[A-Z0-9]{16}'
  - type: AWS_SESSION_TOKEN
    pattern: '(?:IQoJb3JpZ2lu|FwoGZXIvYXdz|FQoGZXIvYXdz)[A-Za-z0-9+/]{100,4000}={0,2}'
    longest: 4096
    hosts: *aws
    places: ["header:x-amz-security-token", "query:X-Amz-Security-Token"]
  - type: AWS_APPSYNC_KEY
    pattern: 'da2-[a-z0-9]{26}'
    hosts: *aws
    places: ["header:x-api-key"]
  - type: GOOGLE_API_KEY
    pattern: 'AIza[\w-]{35}'
    hosts: ["*.googleapis.com", "*.google.com", "@model_hosts"]
    places: ["header:x-goog-api-key", "query:key", "header:authorization"]
  - type: GOOGLE_ACCESS_TOKEN
    pattern: 'ya29\.(?:[a-z]\.)?[\w-]{50,2000}'
    longest: 2048
    hosts: ["*.googleapis.com", "*.google.com", gcr.io, "*.gcr.io", "*.pkg.dev", "*.googlesource.com", "@model_hosts"]
    places: ["header:authorization", "query:access_token"]
  - type: GOOGLE_REFRESH_TOKEN
    pattern: '1//0[\w-]{60,200}'
    hosts: &google_login [oauth2.googleapis.com, accounts.google.com, www.googleapis.com]
    places: [body]
  - type: GOOGLE_CLIENT_SECRET
    pattern: 'GOCSPX-[\w-]{28}'
    hosts: *google_login
    places: [body, "header:authorization"]
  - type: FIREBASE_SERVER_KEY
    pattern: 'AAAA[\w-]{7}:APA91b[\w-]{134}'
    trigger: ':APA91b'
    hosts: [fcm.googleapis.com]
  - type: AZURE_STORAGE_KEY
    named: 'account.?key|azure.?storage'
    pattern: '[A-Za-z0-9+/]{86}=='
  - type: AZURE_SHARED_ACCESS_KEY
    named: 'shared.?access.?key'
    pattern: '[A-Za-z0-9+/]{43}='
  - type: AZURE_CLIENT_SECRET
    pattern: '[\w~.-]{3}[78]Q~[\w~.-]{31,34}'
    trigger: '[78]Q~[\w~.-]{8}'
    hosts: [login.microsoftonline.com, login.microsoftonline.us, login.chinacloudapi.cn]
    places: [body, "header:authorization"]
  - type: AZURE_FUNCTION_KEY
    pattern: '[\w-]{44}AzFu[\w-]{5}[AQgw]=='
    trigger: 'AzFu[\w-]{6}=='
    hosts: ["*.azurewebsites.net"]
    places: ["header:x-functions-key", "query:code"]
  - type: AZURE_REGISTRY_PASSWORD
    pattern: '[A-Za-z0-9+/]{42}\+ACR[A-D][A-Za-z0-9+/]{5}'
    trigger: '\+ACR[A-D]'
    hosts: ["*.azurecr.io"]
    places: ["header:authorization", body]
  - type: ALIBABA_ACCESS_KEY
    pattern: 'LTAI[A-Za-z0-9]{12,20}'
    hosts: ["*.aliyuncs.com", "*.aliyun.com"]
    places: ["header:authorization", "query:AccessKeyId", "query:OSSAccessKeyId", "query:x-oss-credential"]
  - type: ALIBABA_SECRET_KEY
    named: 'alibaba|aliyun|alicloud|\boss|access.?key.?secret'
    pattern: '[A-Za-z0-9]{30}'
  - type: TENCENT_SECRET_ID
    pattern: 'AKID[A-Za-z0-9]{32}'
    hosts: ["*.tencentcloudapi.com", "*.myqcloud.com"]
    places: ["header:authorization", "query:SecretId", "query:q-ak"]
  - type: TENCENT_SECRET_KEY
    named: 'tencent|qcloud|\bcos[_.-]'
    pattern: '[A-Za-z0-9]{32}'
  - type: HUAWEI_ACCESS_KEY
    named: 'huawei|\bhw[_.-]|\bobs[_.-]'
    pattern: '[A-Z0-9]{20}'
    hosts: ["*.myhuaweicloud.com"]
  - type: HUAWEI_SECRET_KEY
    named: 'huawei|\bhw[_.-]|\bobs[_.-]'
    pattern: '[A-Za-z0-9]{40}'
  - type: BAIDU_ACCESS_KEY
    pattern: 'ALTAK[A-Za-z0-9]{19,21}'
    hosts: ["*.baidubce.com", "*.bcebos.com"]
    places: ["header:authorization", "query:authorization"]
  - type: BAIDU_SECRET_KEY
    named: 'baidu|\bbce|qianfan'
    pattern: '[A-Za-z0-9]{32}'
    hosts: [aip.baidubce.com]
    places: ["query:client_secret", body]
  - type: VOLCENGINE_ACCESS_KEY
    pattern: 'AKLT[A-Za-z0-9]{40,46}'
    hosts: ["*.volcengineapi.com", "*.volces.com"]
    places: ["header:authorization", "query:X-Credential", "query:X-Tos-Credential"]
  - type: JD_CLOUD_ACCESS_KEY
    pattern: 'JDC_[A-F0-9]{28}'
    hosts: ["*.jdcloud-api.com", "*.jdcloud-oss.com"]
  - type: QINIU_KEY
    named: qiniu
    pattern: '[\w-]{40}'
    hosts: ["*.qiniu.com", "*.qiniuapi.com", "*.qiniup.com", "*.qbox.me"]
  - type: YANDEX_API_KEY
    pattern: 'AQVN[\w-]{36}'
    hosts: ["*.cloud.yandex.net"]
  - type: IBM_CLOUD_API_KEY
    named: 'ibm|watson'
    pattern: '[\w-]{44}'
    hosts: ["*.cloud.ibm.com"]
    places: ["header:authorization", body]
  - type: DIGITALOCEAN_TOKEN
    pattern: 'do[por]_v1_[0-9a-f]{64}'
    hosts: ["*.digitalocean.com"]
  - type: CLOUDFLARE_API_TOKEN
    named: 'cloudflare|\bcf_api'
    pattern: '[\w-]{37,53}'
    hosts: [api.cloudflare.com]
    places: ["header:authorization", "header:x-auth-key"]
  - type: CLOUDFLARE_ORIGIN_KEY
    pattern: 'v1\.0-[0-9a-f]{24}-[0-9a-f]{146}'
    hosts: [api.cloudflare.com]
    places: ["header:x-auth-user-service-key"]
  - type: HETZNER_API_TOKEN
    named: 'hetzner|hcloud'
    pattern: '[A-Za-z0-9]{64}'
    hosts: [api.hetzner.cloud]
  - type: LINODE_TOKEN
    named: linode
    pattern: '[0-9a-f]{64}'
    hosts: [api.linode.com]
  - type: SCALEWAY_SECRET_KEY
    named: 'scaleway|\bscw'
    pattern: '[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}'
    hosts: [api.scaleway.com]
    places: ["header:x-auth-token"]
  - type: HEROKU_API_KEY
    pattern: 'HRKU-[\w-]{36,60}'
    hosts: ["*.heroku.com"]
  - type: VERCEL_TOKEN
    named: vercel
    pattern: '[A-Za-z0-9]{24}'
    hosts: [vercel.com, "*.vercel.com"]
  - type: VERCEL_BLOB_TOKEN
    pattern: 'vercel_blob_rw_[A-Za-z0-9]{16}_[A-Za-z0-9]{30}'
    hosts: [vercel.com, "*.vercel-storage.com"]
  - type: NETLIFY_TOKEN
    pattern: 'nf[pcoub]_[A-Za-z0-9]{36}'
    hosts: [api.netlify.com]
  - type: FLY_TOKEN
    pattern: '(?:fm[12][ar]?_|fo1_)[\w+/-]{43,2000}={0,2}'
    longest: 2048
    hosts: ["*.fly.io", api.machines.dev]
  - type: RENDER_API_KEY
    pattern: 'rnd_[A-Za-z0-9]{28}'
    hosts: [api.render.com]
  - type: FASTLY_API_TOKEN
    named: fastly
    pattern: '[\w-]{32}'
    hosts: [api.fastly.com]
    places: ["header:fastly-key"]
  - type: TAILSCALE_KEY
    pattern: 'tskey-(?:api|auth|client|scim|webhook)-[A-Za-z0-9]{10,20}-[A-Za-z0-9]{24,64}'
    hosts: ["*.tailscale.com"]
    places: ["header:authorization", body]
  - type: NGROK_TOKEN
    named: ngrok
    pattern: '[A-Za-z0-9]{26,27}_[A-Za-z0-9]{20,21}'
    hosts: [api.ngrok.com]
  - type: TERRAFORM_CLOUD_TOKEN
    pattern: '[A-Za-z0-9]{14}\.atlasv1\.[\w-]{60,70}'
    trigger: '\.atlasv1\.'
    hosts: [app.terraform.io]
  - type: PULUMI_TOKEN
    pattern: 'pul-[0-9a-f]{40}'
    hosts: [api.pulumi.com]
  # Vault and OpenShift run on their owners' hosts, which no catalogue can know.
  - type: VAULT_TOKEN
    pattern: 'hv[sbr]\.[\w-]{24,300}'
    hosts: ["*"]
    places: ["header:x-vault-token"]
  - type: OPENSHIFT_TOKEN
    pattern: 'sha256~[\w-]{43}'
    hosts: ["*"]
  - type: DOPPLER_TOKEN
    pattern: 'dp\.(?:pt|ct|sa|st|scim|audit)\.(?:[a-z0-9_-]{2,35}\.)?[A-Za-z0-9]{40,44}'
    hosts: [api.doppler.com]
  - type: ONEPASSWORD_SERVICE_TOKEN
    pattern: 'ops_eyJ[\w+/-]{200,2000}={0,2}'
    longest: 2048
    check: base64_json
  - type: DATABRICKS_TOKEN
    pattern: 'dapi[0-9a-f]{32}(?:-\d)?'
    hosts: ["*.databricks.com", "*.azuredatabricks.net", "@model_hosts"]
  - type: SUPABASE_ACCESS_TOKEN
    pattern: 'sbp_[0-9a-f]{40}'
    hosts: ["*.supabase.com"]
  - type: SUPABASE_SECRET_KEY
    pattern: 'sb_secret_[\w-]{31}'
    hosts: ["*.supabase.co"]
    places: ["header:apikey", "header:authorization"]
  - type: PLANETSCALE_TOKEN
    pattern: 'pscale_(?:tkn|pw|oauth)_[\w-]{32,64}'
    hosts: [api.planetscale.com, "*.psdb.cloud"]
  - type: NEON_API_KEY
    pattern: 'napi_[a-z0-9]{64}'
    hosts: ["*.neon.tech"]
  - type: AIVEN_PASSWORD
    pattern: 'AVNS_[\w-]{19}'
    hosts: ["*.aivencloud.com"]
  - type: CONFLUENT_SECRET
    named: confluent
    pattern: '[A-Za-z0-9+/]{64}'
    hosts: ["*.confluent.cloud"]
  - type: ALGOLIA_ADMIN_KEY
    named: 'algolia.{0,3}(?:admin|write)'
    pattern: '[0-9a-f]{32}'
    hosts: ["*.algolia.net", "*.algolianet.com"]
    places: ["header:x-algolia-api-key"]
  - type: DATADOG_API_KEY
    named: 'datadog|\bdd[_-]ap'
    pattern: '[0-9a-f]{32}|[0-9a-f]{40}'
    hosts: ["*.datadoghq.com", "*.datadoghq.eu"]
    places: ["header:dd-api-key", "header:dd-application-key"]
  - type: NEW_RELIC_API_KEY
    pattern: 'NR(?:AK-[A-Z0-9]{27}|I[IQ]-[\w-]{32})'
    trigger: 'NR(?:AK|II|IQ)-'
    hosts: ["*.newrelic.com"]
    places: ["header:api-key", "header:x-api-key", "header:x-insert-key", "header:x-query-key"]
  - type: NEW_RELIC_LICENSE_KEY
    pattern: '[0-9a-f]{32}FFFFNRAL'
    trigger: FFFFNRAL
    hosts: ["*.newrelic.com", "*.nr-data.net"]
    places: ["header:api-key", "header:x-license-key", "query:license_key"]
  - type: GRAFANA_SERVICE_TOKEN
    pattern: 'glsa_[A-Za-z0-9]{32}_[0-9a-f]{8}'
    check: crc32_hex
    hosts: ["*.grafana.net"]
  - type: GRAFANA_CLOUD_TOKEN
    pattern: 'glc_eyJ[A-Za-z0-9+/]{40,400}={0,2}'
    longest: 512
    check: base64_json
    hosts: [grafana.com, "*.grafana.net"]
  - type: SENTRY_USER_TOKEN
    pattern: 'sntry[ua]_[0-9a-f]{64}'
    hosts: &sentry [sentry.io, "*.sentry.io"]
  - type: SENTRY_ORG_TOKEN
    pattern: 'sntrys_eyJ[A-Za-z0-9+/]{40,400}={0,2}_[A-Za-z0-9+/]{43}'
    longest: 512
    hosts: *sentry
  - type: DYNATRACE_TOKEN
    pattern: 'dt0[a-z]\d\d\.[A-Z0-9]{24}\.[A-Z0-9]{64}'
    hosts: ["*.dynatrace.com"]
  - type: HONEYCOMB_API_KEY
    pattern: 'hc[a-z]ik_[a-z0-9]{58}'
    hosts: ["*.honeycomb.io"]
    places: ["header:x-honeycomb-team"]
  - type: PAGERDUTY_API_KEY
    named: pagerduty
    pattern: '[\w+-]{20}|[0-9a-f]{32}'
    hosts: ["*.pagerduty.com"]
    places: ["header:authorization", body]
  - type: POSTHOG_PERSONAL_KEY
    pattern: 'phx_[A-Za-z0-9]{43,48}'
    hosts: ["*.posthog.com"]
  - type: OKTA_API_TOKEN
    named: okta
    pattern: '00[\w-]{40}'
    hosts: ["*.okta.com"]
  - type: AUTH0_CLIENT_SECRET
    named: auth0
    pattern: '[\w-]{64}'
    hosts: ["*.auth0.com"]
    places: ["header:authorization", body]
