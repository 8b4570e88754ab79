"""The HTML report: what stage 7 gathers for it, and the page that shows one or more experiments."""
