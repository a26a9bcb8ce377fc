// What the page uses of the browser. TypeScript's own DOM types are global, and would change those of `fetch`,
// `MessagePort` and more for all of Sepal. spec/gateway/page/files.spec.js checks these against them.

export interface Node {
  readonly nodeName: string;
  readonly childNodes: ArrayLike<Node>;
  textContent: string | null;
  appendChild(child: Node): unknown;
  removeChild(child: Node): unknown;
  replaceChild(child: Node, old: Node): unknown;
}

export interface Text extends Node {
  data: string;
  replaceData(offset: number, count: number, data: string): void;
}

export interface PageEvent {
  readonly target: unknown;
  preventDefault(): void;
}

interface KeyEvent extends PageEvent {
  readonly key: string;
  readonly shiftKey: boolean;
  readonly isComposing: boolean;
}

export interface Element extends Node {
  readonly clientHeight: number;
  readonly scrollHeight: number;
  scrollTop: number;
  append(...children: (Node | string)[]): void;
  getAttribute(name: string): string | null;
  getAttributeNames(): string[];
  setAttribute(name: string, value: string): void;
  removeAttribute(name: string): void;
  toggleAttribute(name: string, force: boolean): boolean;
  focus(options: { preventScroll: boolean }): void;
  addEventListener(type: 'keydown', listener: (event: KeyEvent) => void): void;
  addEventListener(type: 'click' | 'submit', listener: (event: PageEvent) => void): void;
}

export interface TextArea extends Element {
  value: string;
}

export interface Window {
  readonly document: {
    readonly hidden: boolean;
    createElement(tag: string): Element;
    getElementById(id: string): Element | null;
  };
  readonly location: { readonly origin: string; readonly pathname: string };
  readonly sessionStorage: {
    getItem(key: string): string | null;
    setItem(key: string, value: string): void;
  };
  addEventListener(type: 'beforeunload' | 'pagehide' | 'visibilitychange', listener: () => void): void;
  getSelection(): { readonly isCollapsed: boolean } | null;
  requestAnimationFrame(callback: () => void): number;
}

export const window = globalThis as unknown as Window;
