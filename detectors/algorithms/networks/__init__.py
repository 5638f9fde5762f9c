"""Neural networks. Modules that import `backend` take seconds to load, so import them lazily."""
