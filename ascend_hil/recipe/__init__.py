"""`ascend-hil recipe`: reads a user's job, runs it at toy size, and answers from the record of that run.

1. Read the paste. `paste` finds the command or config in a text, with the help of `shell` and `parsing`.
2. Compose the config. `composing` and `interpolation` make a `job.JobConfig`, and `keys` explains an unknown key.
   `values` removes the secrets, and `users_model` finds the model. `roles` and `layout` answer questions about the job.
3. Check the config. `acceptance` and `preconditions` refuse a job that cannot start. `defect_matches` finds the known
   defects that it meets. `reading` collects all of this, with the plan.
4. Plan. `planning` makes the small jobs with `shrinking` and `unsupported_options`. `gaps` lists what they leave out.
5. Run. `running` starts pytest, whose checks call `plan_runner`. For a job that is wrong, `advice` tries changes.
6. Answer. `answer` reads the record, and writes the screen.
"""
