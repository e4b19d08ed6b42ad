"""What the tests of day two share: operators that are kept at work, a Helm release of nsgate, and an earlier nsgate."""
