"""What each stage of training gains on unseen characters. See docs/study.md."""
