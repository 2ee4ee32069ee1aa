MODEL = "gpt-4o-mini"
MAX_TOKENS = 400
MAX_MESSAGE_LENGTH = 2000
TIMEOUT_SECONDS = 30  # for one request to the model
DEADLINE_SECONDS = 60  # for a whole answer
