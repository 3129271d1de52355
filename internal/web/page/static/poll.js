// poll does the work again and again, never twice at once. It returns a function that skips the next pause.
export function poll(work, pauseMs) {
  let timer = null;
  let isWorking = false;
  let isWanted = false;

  async function run() {
    if (isWorking) {
      isWanted = true;
      return;
    }
    clearTimeout(timer);
    isWorking = true;
    isWanted = false;
    try {
      await work();
    } finally {
      isWorking = false;
      timer = setTimeout(run, isWanted ? 0 : pauseMs());
    }
  }

  run();
  return run;
}
