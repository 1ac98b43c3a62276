# Code hosts, package registries and build services.
credentials:
  - type: GITHUB_TOKEN
    pattern: 'gh[pous]_[A-Za-z0-9]{36}'
    check: crc32_base62
    hosts: &github [github.com, "*.github.com", "*.githubusercontent.com", "*.githubcopilot.com", ghcr.io, "*.ghe.com", models.github.ai]
  - type: GITHUB_FINE_GRAINED_TOKEN
    pattern: 'github_pat_[A-Za-z0-9]{22}_[A-Za-z0-9]{59}'
    hosts: *github
  - type: GITHUB_REFRESH_TOKEN
    pattern: 'ghr_[A-Za-z0-9]{36,76}'
    check: crc32_base62
    hosts: [github.com]
    places: [body, "query:refresh_token"]
  - type: GITLAB_TOKEN
    pattern: 'glpat-[\w-]{20,300}(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?'
    hosts: &gitlab [gitlab.com, "*.gitlab.com"]
    places: ["header:private-token", "header:authorization", "query:private_token"]
  - type: GITLAB_DEPLOY_TOKEN
    pattern: 'gldt-[\w-]{20,64}'
    hosts: *gitlab
    places: ["header:deploy-token", "header:authorization"]
  - type: GITLAB_RUNNER_TOKEN
    pattern: '(?:glrt-|GR1348941)[\w-]{20,300}'
    hosts: *gitlab
    places: ["header:runner-token", body]
  - type: GITLAB_JOB_TOKEN
    pattern: 'glcbt-[\w-]{20,64}'
    hosts: *gitlab
    places: ["header:job-token", "header:authorization"]
  - type: GITLAB_TRIGGER_TOKEN
    pattern: 'glptt-[\w-]{20,40}'
    hosts: *gitlab
    places: ["query:token", body]
  - type: GITLAB_APP_SECRET
    pattern: 'gloas-[0-9a-f]{64}'
    hosts: *gitlab
    places: ["header:authorization", body]
  - type: GITLAB_AGENT_TOKEN
    pattern: 'glagent-[\w-]{50}'
    hosts: *gitlab
  - type: BITBUCKET_APP_PASSWORD
    pattern: 'ATBB[A-Za-z0-9]{24}[0-9A-F]{8}'
    hosts: [bitbucket.org, api.bitbucket.org]
  - type: ATLASSIAN_API_TOKEN
    pattern: 'AT[AC]TT3xFf[\w-]{100,250}=[0-9A-F]{8}'
    hosts: ["*.atlassian.net", "*.atlassian.com", bitbucket.org, api.bitbucket.org]
  - type: AZURE_DEVOPS_TOKEN
    pattern: '[A-Za-z0-9]{52}JQQJ99[A-Za-z0-9]{18}AZDO[A-Za-z0-9]{4}'
    trigger: JQQJ99
    hosts: [dev.azure.com, "*.dev.azure.com", "*.visualstudio.com"]
  - type: GITEE_TOKEN
    named: gitee
    pattern: '[0-9a-f]{32}'
    hosts: [gitee.com]
    places: ["header:authorization", "query:access_token", body]
  - type: GITEA_TOKEN
    named: 'gitea|forgejo|codeberg'
    pattern: '[0-9a-f]{40}'
    hosts: [gitea.com, codeberg.org]
  - type: SOURCEGRAPH_TOKEN
    pattern: 'sgp_(?:[0-9a-f]{16}_|local_)?[0-9a-f]{40}'
    trigger: 'sgp_\w{8}'
    hosts: [sourcegraph.com, "*.sourcegraph.com"]
  - type: NPM_TOKEN
    pattern: 'npm_[A-Za-z0-9]{36}'
    check: crc32_base62
    hosts: [registry.npmjs.org, registry.npmjs.com, registry.yarnpkg.com]
  - type: PYPI_TOKEN
    pattern: 'pypi-AgE(?:IcHlwaS5vcmc|NdGVzdC5weXBpLm9yZ)[\w-]{50,1000}'
    longest: 1024
    check: macaroon
    hosts: [pypi.org, "*.pypi.org"]
  - type: RUBYGEMS_API_KEY
    pattern: 'rubygems_[0-9a-f]{48}'
    hosts: [rubygems.org]
  - type: CRATES_IO_TOKEN
    pattern: 'cio[A-Za-z0-9]{32}'
    hosts: [crates.io]
  - type: NUGET_API_KEY
    pattern: 'oy2[a-z0-9]{43}'
    hosts: ["*.nuget.org"]
    places: ["header:x-nuget-apikey"]
  - type: CLOJARS_TOKEN
    pattern: 'CLOJARS_[0-9a-f]{60}'
    hosts: [clojars.org, repo.clojars.org]
  - type: JSR_TOKEN
    pattern: 'jsr[pwd]_[A-Za-z0-9]{35,40}'
    hosts: [jsr.io, api.jsr.io]
  - type: DENO_DEPLOY_TOKEN
    pattern: 'dd[po]_[A-Za-z0-9]{36}'
    hosts: ["*.deno.com"]
  - type: DOCKER_HUB_TOKEN
    pattern: 'dckr_(?:pat|oat)_[\w-]{27,32}'
    hosts: ["*.docker.io", "*.docker.com"]
    places: ["header:authorization", body]
  - type: ARTIFACTORY_API_KEY
    pattern: 'AKCp[A-Za-z0-9]{69}'
    hosts: ["*.jfrog.io"]
    places: ["header:authorization", "header:x-jfrog-art-api"]
  - type: ARTIFACTORY_REFERENCE_TOKEN
    pattern: 'cmVmdGtuOjAx[A-Za-z0-9]{52}'
    hosts: ["*.jfrog.io"]
    places: ["header:authorization", "header:x-jfrog-art-api"]
  - type: CIRCLECI_TOKEN
    pattern: 'CCI(?:PAT|PRJ)_[A-Za-z0-9]{20,22}_[0-9a-f]{40}'
    hosts: [circleci.com, "*.circleci.com"]
    places: ["header:circle-token", "header:authorization"]
  - type: BUILDKITE_TOKEN
    pattern: 'bkua_[0-9a-f]{40}'
    hosts: ["*.buildkite.com"]
  - type: TRAVIS_TOKEN
    named: travis
    pattern: '[\w-]{22}'
    hosts: [api.travis-ci.com]
  - type: CODECOV_TOKEN
    named: codecov
    pattern: &uuid '[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}'
    hosts: [codecov.io, "*.codecov.io"]
    places: ["header:authorization", "query:token"]
  - type: SNYK_TOKEN
    named: snyk
    pattern: *uuid
    hosts: [snyk.io, "*.snyk.io"]
  - type: SONAR_TOKEN
    pattern: 'sq[upa]_[0-9a-f]{40}'
    hosts: [sonarcloud.io, "*.sonarcloud.io"]
  - type: POSTMAN_API_KEY
    pattern: 'PMAK-[0-9a-f]{24}-[0-9a-f]{34}'
    hosts: [api.getpostman.com, api.postman.com]
    places: ["header:x-api-key"]
  - type: PREFECT_API_KEY
    pattern: 'pn[ub]_[A-Za-z0-9]{36}'
    hosts: [api.prefect.cloud]
  - type: README_API_KEY
    pattern: 'rdme_[a-z0-9]{70}'
    hosts: ["*.readme.com"]
