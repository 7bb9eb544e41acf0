"""`ascend-hil recipe`: reads a job of the user's, and says whether it will train correctly. suites/recipe runs it."""
