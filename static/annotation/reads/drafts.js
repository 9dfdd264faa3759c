// Unconfirmed edits in browser storage. Each has its own key, so that tabs never overwrite each other.

export class Drafts {
  constructor(token, kind, storage = localStorage) {
    this.storage = storage;
    this.prefix = `pertinent:${token}:${kind}:`;
  }

  getAll() {
    const keys = Object.keys(this.storage).filter((key) => key.startsWith(this.prefix));
    return Object.fromEntries(keys.map((key) => [key.slice(this.prefix.length), this.storage.getItem(key)]));
  }

  set(name, value) {
    this.storage.setItem(this.prefix + name, value);
  }

  // Keep an item whose value changed while the request was in flight.
  removeSent(sent) {
    for (const [name, value] of Object.entries(sent)) {
      if (this.storage.getItem(this.prefix + name) === value) this.storage.removeItem(this.prefix + name);
    }
  }

  static removeAll(token) {
    for (const key of Object.keys(localStorage)) {
      if (key.startsWith(`pertinent:${token}:`)) localStorage.removeItem(key);
    }
  }
}
