"""The functions and classes that `import numscope` offers. They import torch and the like only when called."""
