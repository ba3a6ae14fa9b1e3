"""The framework table: where each agent framework puts names, results and stop reasons."""
