# Part of every policy, whatever it extends.

file_policy:
  # A git hook would later run outside the guard. Samples and the empty folder stay writable, so that
  # `git init`, `git clone` and deleting a clone work.
  read_only:
    - "/**/*.git/hooks"
    - "/**/*.git/modules/**/hooks/*"
    - "!/**/*.git/hooks/"
    - "/**/*.git/hooks/*"
    - "!/**/*.git/**/hooks/*.sample"

network_policy:
  # The public model APIs: findings are replaced here, not denied. This list opens none of them.
  model_hosts:
    - api.anthropic.com
    - api.openai.com
    - chatgpt.com
    - "*.openai.azure.com"
    - "*.services.ai.azure.com"
    - generativelanguage.googleapis.com
    - cloudcode-pa.googleapis.com
    - aiplatform.googleapis.com
    - "*-aiplatform.googleapis.com"
    - "bedrock-runtime.*.amazonaws.com"
    - "*.githubcopilot.com"
    - api.mistral.ai
    - codestral.mistral.ai
    - api.cohere.com
    - api.groq.com
    - api.together.xyz
    - api.fireworks.ai
    - api.cerebras.ai
    - api.perplexity.ai
    - api.x.ai
    - openrouter.ai
    - router.huggingface.co
    - api.deepseek.com
    - api.moonshot.cn
    - api.moonshot.ai
    - dashscope.aliyuncs.com
    - dashscope-intl.aliyuncs.com
    - open.bigmodel.cn
    - api.z.ai
    - ark.cn-beijing.volces.com
