//! What the API and webhooks send. These types are a promise to clients, apart from the stored format.
