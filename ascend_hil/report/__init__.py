"""What people read about runs: the terminal summary, the index page and Allure's pages."""
