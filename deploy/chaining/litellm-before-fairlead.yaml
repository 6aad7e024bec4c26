# agent -> LiteLLM -> Fairlead -> provider. Fairlead runs with deploy/fairlead.toml, set to mode = "enforce".
model_list:
  - model_name: claude-sonnet-4-5
    litellm_params:
      model: anthropic/claude-sonnet-4-5
      api_base: http://127.0.0.1:8787/anthropic
      api_key: os.environ/FAIRLEAD_KEY
