// Keeps the Stops that the gateway has not confirmed, so that the next page can send them again.

const PREFIX = "tokentee stop ";

/** Storage is missing in Node, and may be refused or full in a browser. A Stop then lasts only as long as its page. */
function inStorage(use) {
  try {
    return globalThis.document && use(localStorage);
  } catch {}
}

export class Stops {
  /** `topic` is the address of the client's channel or task. */
  constructor(topic) {
    this.prefix = `${PREFIX}${topic} `;
  }

  add(msgId, until) {
    inStorage((storage) => storage.setItem(this.prefix + msgId, until));
  }

  delete(msgId) {
    inStorage((storage) => storage.removeItem(this.prefix + msgId));
  }

  /** Gives `[msgId, until]` for each of this topic's, and removes those of any topic whose time is over. */
  pending() {
    const found = [];
    inStorage((storage) => {
      for (const [key, until] of Object.entries(storage).filter(([key]) => key.startsWith(PREFIX))) {
        if (until < Date.now()) storage.removeItem(key);
        else if (key.startsWith(this.prefix)) found.push([key.slice(this.prefix.length), Number(until)]);
      }
    });
    return found;
  }
}
