"""A private provider. It inherits the budget's flags, DP-SGD, the accounting and the checks of what is public."""

from ppaudit import Private, Training


class PrivateTop(Private):
    """Fine-tune only the last layer and the head, with DP-SGD."""

    name = "dp-top"

    def fresh_network(self, training: Training):
        network = super().fresh_network(training)
        last_layer = f".{network.config.num_hidden_layers - 1}."
        for name, weight in network.base_model.named_parameters():
            weight.requires_grad_(last_layer in name)
        return network
