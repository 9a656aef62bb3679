"""Language models, a token a frame: Llama and Qwen on the decoder core, and any other in PyTorch."""
