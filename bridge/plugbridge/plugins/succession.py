"""What a reload means for a running version of a plugin: whether it is out of date, or must end at once."""

from plugbridge.config import PluginConfig
from plugbridge.plugins.plugin import Plugin


def is_personal(config: PluginConfig) -> bool:
    return config.instance_per == "user" and bool(config.needed_credentials)


def has_many_owners(config: PluginConfig, has_many_users: bool) -> bool:
    return is_personal(config) or (has_many_users and config.instance_per != "bridge")


def runs_as(plugin: Plugin, new: PluginConfig, has_many_users: bool) -> bool:
    """Whether it runs as a version that was started with `new` would."""
    if plugin.has_many_owners != has_many_owners(new, has_many_users) or plugin.may_hold_back_an_entry:
        return False
    return not _trusts_a_lone_user(plugin, has_many_users) and plugin.config.runs_like(new)


def may_go_on(plugin: Plugin, new: PluginConfig, has_many_users: bool) -> bool:
    """Whether it may serve until a new version is ready: not if users must now be kept further apart."""
    old = plugin.config
    if _trusts_a_lone_user(plugin, has_many_users) or not new.has_known_policy:
        return False
    if new.confinement and not (old.confinement and old.confinement.is_within(new.confinement)):
        return False  # If the new version cannot start, the old one must not keep what it has lost.
    if is_personal(old) and not _has_same_credentials(old, new):
        return False
    if not has_many_owners(new, has_many_users):
        return True
    return plugin.has_many_owners and old.instance_per in (new.instance_per, "user")


def _trusts_a_lone_user(plugin: Plugin, has_many_users: bool) -> bool:
    """Whether it is from before there were many users, and so may take any roots or share a folder."""
    if not has_many_users or plugin.has_many_users:
        return False
    return plugin.config.remembers_callers or is_personal(plugin.config)


def _has_same_credentials(old: PluginConfig, new: PluginConfig) -> bool:
    """If not, the old version's instances may hold some that the operator no longer grants."""
    has_same_names = set(old.needed_credentials) == set(new.needed_credentials)
    return has_same_names and old.own_credential == new.own_credential
