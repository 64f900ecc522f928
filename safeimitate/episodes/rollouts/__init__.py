"""Running a policy in an environment, and keeping its episodes."""
