"""What the policy stores between exports, and the job that derives facts from it."""
