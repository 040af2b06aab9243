# A comment
served-model-name: [first, 007]
max-model-len: &length 1_000
no-enable-prefix-caching: yes
chat-template: |-
  {{ messages }}
override-generation-config: &shared {temperature: 0.5, top_k: ~}
hf-overrides:
  <<: [*shared]
  a:
    - *length
    - !!str 0x10
