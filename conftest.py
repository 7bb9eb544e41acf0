pytest_plugins = ["ascend_hil.plugin.hooks", "fixtures.lab", "fixtures.model"]
