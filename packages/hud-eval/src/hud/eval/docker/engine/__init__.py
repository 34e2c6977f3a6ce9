"""An engine as one batch uses it, which owns all that the batch makes there."""
