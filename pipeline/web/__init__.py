"""The chat as a web page. The server holds each conversation's state, and the page in `static` only shows it."""
