// A program whose stacks are all known, and that times itself. Usage: java Known SECONDS
//
// may: Known.main;Known.timed;Known.run;Known.price;Known.multiply
// may: Known.main;Known.timed;Known.run;Known.tax;Known.divide
// may: Known.main;Known.timed;Known.run;Known.pack;Known.multiply
// may: Known.main;Known.timed;Known.run;Known.descend;Known.descend;Known.descend;Known.descend;Known.divide
// may: Known$Background.run;Known.divide
// may: Known.main;Known$Background.<init>
// may: Known.<clinit>
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.zip.Deflater;

public class Known {
  static final String[] NAMES = {"price", "tax", "pack", "descend"};
  static final long[] spent = new long[NAMES.length];
  static final ThreadMXBean clock = ManagementFactory.getThreadMXBean();
  static final byte[] text = new byte[20000], packed = new byte[30000];
  static final Deflater deflater = new Deflater();
  static volatile long sink;

  static long multiply(int count) {
    long total = sink;
    for (long number = 0; number < count; number++) total = total * 31 + number * total % 11; // The hot line.
    return total;
  }

  static long divide(int count) {
    long total = sink;
    for (long number = 1; number < count; number++) total += (total + 99) / number;
    return total;
  }

  static void price() {
    sink = multiply(200000);
  }

  static void tax() {
    for (int turn = 0; turn < 10000; turn++) sink = divide(8);
  }

  static void pack() {
    for (int place = 0; place < text.length; place += 7) text[place] = (byte) (place + multiply(2));
    deflater.reset();
    deflater.setInput(text);
    deflater.finish();
    deflater.deflate(packed);
  }

  static void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    else sink = divide(80000);
  }

  static void run(int task) {
    switch (task) {
      case 0 -> price();
      case 1 -> tax();
      case 2 -> pack();
      default -> descend(3);
    }
  }

  static void timed(int task) {
    long start = clock.getCurrentThreadCpuTime();
    run(task);
    spent[task] += clock.getCurrentThreadCpuTime() - start;
  }

  static class Background extends Thread {
    public void run() {
      sink = divide(10000000);
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    System.err.println("ready");
    Thread background = new Background();
    background.start();
    background.join();
    for (double end = Double.parseDouble(arguments[0]) * 1e9; clock.getCurrentThreadCpuTime() < end; )
      for (int task = 0; task < NAMES.length; task++) timed(task);
    for (int task = 0; task < NAMES.length; task++) System.out.printf("Known.%s %d%n", NAMES[task], spent[task]);
  }
}
