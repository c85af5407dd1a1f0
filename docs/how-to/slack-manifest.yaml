# Create the app from this at https://api.slack.com/apps. Put your server's address in request_url.
display_information:
  name: Onceward
  description: Asks people to approve the actions of agents
features:
  bot_user:
    display_name: Onceward
    always_online: false
oauth_config:
  scopes:
    bot:
      - chat:write
      # These two only let `onceward check` see whether the app is in each channel.
      - channels:read
      - groups:read
settings:
  interactivity:
    is_enabled: true
    request_url: https://agents.shop.example/slack/interactions
  org_deploy_enabled: false
  socket_mode_enabled: false
  token_rotation_enabled: false
