"""Reading identifiers out of a language model, with no list of candidates.

Training on a token after some context adds that pair's gradient to the weights. So if the model is nudged further along
its own change, whitened as in `decoding/`, the tokens that training saw after a context rise there more than others do.
One more forward pass gives that rise for the whole vocabulary, and so the attack can write.

1. `surroundings.py` learns from records like the members what precedes an identifier, and `shapes.py` its looks.
   `pieces.py` has the text of each token.
2. `evidence.py` gives each next token a log-likelihood ratio: by its rise, or with only the answers, by the base.
   `contexts.py` runs a network on many contexts that begin alike.
3. `search.py` grows guesses token by token, and keeps those with the best odds of being in the training set.

`people.py` has whom the attack is tried on, and `questions.py` what it asks. `dictionary.py` serves models that write
no text. Who is a member plays no part in any of it.
"""
