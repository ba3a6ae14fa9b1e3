"""The optional language model. It only chooses among values that code offers."""
