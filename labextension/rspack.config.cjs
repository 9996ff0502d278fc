// Module ids otherwise depend on the checkout's path, and the build must be the same everywhere.
module.exports = { optimization: { moduleIds: "natural" } };
