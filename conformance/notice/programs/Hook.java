import java.nio.file.Files;
import java.nio.file.Path;

/** Saves in a shutdown hook. */
public class Hook {
    public static void main(String[] arguments) throws Exception {
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                Thread.sleep(300);
                Files.createFile(Path.of(arguments[0], "mark.saved.0"));
            } catch (Exception error) {
                error.printStackTrace();
            }
        }));
        Files.createFile(Path.of(arguments[0], "mark.ready.0"));
        Thread.sleep(1000000);
    }
}
