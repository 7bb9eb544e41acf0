"""pytest.ini's --disable-plugin-autoload, for pytest 8.3, which triton-ascend pins and which lacks that option.

There, `pytest` imports every installed plugin before it reads conftest.py. They can only be unregistered afterwards.
"""

import os

import pytest

VARIABLE = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
_PYTEST_HAS_THE_OPTION = pytest.version_tuple >= (8, 4)


def add_option(parser: pytest.Parser) -> None:
    if not _PYTEST_HAS_THE_OPTION:
        parser.addoption("--disable-plugin-autoload", action="store_true", help="use only the plugins named with -p")


def unregister_autoloaded(config: pytest.Config) -> None:
    if _PYTEST_HAS_THE_OPTION or not config.option.disable_plugin_autoload:
        return
    os.environ[VARIABLE] = "1"  # xdist's workers then never import them
    manager = config.pluginmanager
    installed = [plugin for plugin, _ in manager.list_plugin_distinfo()]
    unwanted = [plugin for plugin in installed if manager.get_name(plugin) not in config.option.plugins]
    for plugin in unwanted:
        manager.unregister(plugin)
    # pytest finds fixtures by replaying this history, so their autouse fixtures would still run.
    history = manager.hook.pytest_plugin_registered._call_history
    assert history is not None
    history[:] = [call for call in history if call[0]["plugin"] not in unwanted]
