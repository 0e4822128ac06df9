"""Who hears of findings."""

from triton_watchdog.config.fields import Section, SecretUrl, setting


class AlertSettings(Section):
    webhook_url: SecretUrl | None = setting(None, "Post findings here as JSON. A URL or @FILE.", "URL")
    slack_webhook_url: SecretUrl | None = setting(None, "A Slack incoming webhook. A URL or @FILE.", "URL")
